"""The stores of MLflow and Trackio. Their own clients read them, and cannot change them."""
