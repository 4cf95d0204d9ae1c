"""The judge's processes: the zygote that forks them, and the channels to them."""
