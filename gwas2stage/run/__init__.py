"""The commands as library calls, and the loop that they share."""
