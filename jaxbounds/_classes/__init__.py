"""What a class is: a few kinds of constraint, and side knowledge written in them."""
