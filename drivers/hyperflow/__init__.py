"""HyperFlow's job executor, its workflows in the console, and its workflow files."""
