"""Turning judged kernels into a package, and a captured model into a faster one."""
