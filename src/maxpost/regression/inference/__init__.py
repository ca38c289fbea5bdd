"""How sure a fit is: covariances, intervals, measures of fit and checks of the model."""
