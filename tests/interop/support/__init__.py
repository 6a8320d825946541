"""What scenarios are written with: stock clients under remote control, and a broker for them to talk to."""
