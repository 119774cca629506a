"""The headless face. Every start pays for these imports, so heavy ones wait until a verb needs them."""
