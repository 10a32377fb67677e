"""The methods that the SKL and DMK papers compare with. Only `evaluate` uses them."""
