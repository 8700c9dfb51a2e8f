"""Fine-tunes distilgpt2 on sums for a few steps, in transformers' `Trainer`. Downloads 350 MB."""

import transformers

import callbacks

MODEL = "distilbert/distilgpt2"

tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
sums = [tokenizer(f"{a} plus {b} makes {a + b}.") for a in range(9) for b in range(9)]
sums = [{**example, "labels": example["input_ids"]} for example in sums]

suite = [
    callbacks.WandbCallback(project="sums", mode="offline"),
    callbacks.TensorBoardCallback("runs"),
    callbacks.StdoutCallback(),
]
arguments = transformers.TrainingArguments(
    "trainer",
    max_steps=6,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    eval_strategy="steps",
    eval_steps=3,
    eval_on_start=True,
    save_strategy="no",
    report_to="none",
    logging_nan_inf_filter=False,  # It makes the Trainer itself wait for the device.
)
model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
transformers.Trainer(
    model, arguments, train_dataset=sums[8:], eval_dataset=sums[:8], callbacks=suite
).train()
