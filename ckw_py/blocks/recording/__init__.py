"""From the calls on a BlockWriter to a block program."""
