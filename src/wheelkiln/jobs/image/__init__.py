"""A graph of images: planning it, finding what is built already, building, testing, tagging."""
