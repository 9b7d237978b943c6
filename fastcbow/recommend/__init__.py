"""Next-item recommendation: `sessions` reads histories, `scoring` ranks items, `evaluation` tests them."""
