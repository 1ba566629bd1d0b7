"""How rich a class is on a sample: trace, lower, Monte Carlo and covering bounds."""
