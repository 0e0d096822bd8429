"""Time zeromass beside its peers, in one run. ``make peers`` installs them."""
