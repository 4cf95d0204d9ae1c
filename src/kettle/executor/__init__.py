"""The one way to a judge: on this machine, behind `kettle serve`, or on a Dask cluster."""
