"""Item-to-item relations for product pages. They derive from the stored events and the catalog, for any model."""
