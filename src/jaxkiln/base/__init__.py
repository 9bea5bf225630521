"""Values, errors, settings and the few ways in which jaxkiln touches the outside."""
