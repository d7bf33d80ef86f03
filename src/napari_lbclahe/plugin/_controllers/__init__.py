"""Controllers, which handle events, run background tasks and update the model and the viewer."""
