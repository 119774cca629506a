"""The themes that ship with jobdeck."""
