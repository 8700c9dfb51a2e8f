"""One folder for each backend, with its public class beside its writer."""
