"""Dense forms, for data. They keep every record if the room allows, and else say exactly what they lack."""
