"""BlockWriter: a program of whole blocks, and how it is placed on each kind of device."""
