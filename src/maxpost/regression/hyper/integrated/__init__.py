"""The likelihood with the groups' levels integrated out, outside the linear normal model."""
