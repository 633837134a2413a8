import pytest

from tokenweir import ContextWindow, WindowPool, count_request

tokenizers = pytest.importorskip("tokenizers")

REQUEST = {"model": "my-model", "messages": [{"role": "user", "content": "word " * 50 + "\ud83d"}]}
EXPECTED = count_request(REQUEST, "openai-chat", tokenizer=lambda text: len(text.split()))


def by_words():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "<s>": 1}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 1)]
    )
    return tokenizer


def counts(tokenizer):
    options = {"tokenizer": tokenizer, "input_limit": 1000}
    return {
        count_request(REQUEST, "openai-chat", tokenizer=tokenizer),
        ContextWindow("openai-chat", **options).prepare(REQUEST).tokens,
        WindowPool(**options).prepare("openai-chat", REQUEST).plan.tokens,
    }


def test_a_tokenizer_counts_without_its_special_tokens():
    assert counts(by_words()) == {EXPECTED}


@pytest.mark.parametrize(
    ("setting", "options"), [("truncation", {"max_length": 8}), ("padding", {"length": 128})]
)
def test_truncation_and_padding_are_ignored_and_left_as_they_are(setting, options):
    tokenizer = by_words()
    getattr(tokenizer, f"enable_{setting}")(**options)
    assert counts(tokenizer) == {EXPECTED}
    assert getattr(tokenizer, setting)


def test_a_transformers_tokenizer_counts_text_longer_than_its_model_takes():
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=by_words(), model_max_length=8
    )
    assert counts(tokenizer) == {EXPECTED}
