"""Matrix products, dense and grouped, in the form that suits each GPU's tensor cores."""
