"""The Explorer: a page that manages every router of the network."""
