"""Why is my GPU not computing, and what would each fix buy?"""
