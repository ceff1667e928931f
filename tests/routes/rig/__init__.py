"""The servers, the network between them, and the load that tests of routes and links are made of."""
