"""Getting sources into our own clone, and out of it into work trees."""
