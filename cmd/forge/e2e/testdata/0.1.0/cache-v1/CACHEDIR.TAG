Signature: 8a477f597d28d172789f06886806bc55
# forge's cache. All of it can be fetched or built again.
