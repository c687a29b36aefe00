"""Keep a throwaway run from changing anything. This runs in a process of its own: `warden`."""
