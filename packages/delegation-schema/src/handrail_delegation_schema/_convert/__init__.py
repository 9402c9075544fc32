"""Turns a schema into the form that one provider takes, with the codec that carries values both ways."""
