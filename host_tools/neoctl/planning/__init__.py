"""`neoctl plan`: the planner, taken through a year of weather."""
