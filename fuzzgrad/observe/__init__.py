"""A case goes in and an observation comes out: what a framework says about a function or a program."""
