"""Small files of a given size in pixels or pages."""

import base64
import io

from PIL import Image


def png(width, height, shade=0):
    file = io.BytesIO()
    Image.new("L", (width, height), shade % 256).save(file, "PNG")
    return file.getvalue()


def pdf(pages):
    """As an Anthropic block."""
    file, page = io.BytesIO(), Image.new("L", (8, 8))
    page.save(file, "PDF", save_all=True, append_images=[page] * (pages - 1))
    data = base64.b64encode(file.getvalue()).decode()
    source = {"type": "base64", "media_type": "application/pdf", "data": data}
    return {"type": "document", "source": source}
