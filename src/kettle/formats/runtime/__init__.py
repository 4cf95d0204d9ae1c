"""What a translated problem or candidate imports, inside the judge's processes."""
