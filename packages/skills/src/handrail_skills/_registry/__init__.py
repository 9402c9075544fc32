"""Many skills, as a program and a model look them up."""
