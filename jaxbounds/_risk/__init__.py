"""From a complexity and a loss to a certificate."""
