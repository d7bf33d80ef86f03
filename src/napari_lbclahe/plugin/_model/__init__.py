"""The state of the widget, its predictions and preview rendering. No Qt is imported."""
