"""What the commands do to a data set, a piece at a time. The commands run the pieces in workers."""
