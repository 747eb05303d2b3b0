"""Files and connections into working values: a HostState, a fleet, a saved plan, waivers."""
