"""Mapping for awkward APIs: other names, constants, defaults, words for codes, and errors inside a success."""
