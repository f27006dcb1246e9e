"""Starts and drives lakebin and the programs that it is tested against."""
