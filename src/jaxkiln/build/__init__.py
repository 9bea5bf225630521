"""From a request to a wheel set. Start reading at run.py."""
