"""What runs on a node. It travels over SSH, so: Python 3.9, standard library, psutil, relative imports."""
