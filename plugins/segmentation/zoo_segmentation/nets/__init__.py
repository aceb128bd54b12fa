"""The networks. Each turns raw pixel values into class logits of the same height and width."""
