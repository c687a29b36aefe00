"""What a timeline shows of a trace: some events exactly, and how busy each lane is elsewhere."""
