"""From the user's `prior=` to a penalty with a value, a gradient and a curvature."""
