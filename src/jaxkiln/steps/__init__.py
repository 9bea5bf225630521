"""One job each. Steps never import each other; workflows connect them."""
