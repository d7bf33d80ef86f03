"""Qt widgets, which display the model and pass user input to the controllers."""
