"""Looking at this machine. Nothing here changes it."""
