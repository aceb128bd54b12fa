"""The kind "labelled-words": a raw sample is (list of words, class index)."""

import random
import re
import unicodedata

import zoo

TOPICS = {"weather": "rain wind snow cloud", "food": "soup bread salt plum", "sport": "goal race ball team"}


def words_of(text):
    return re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())


class TaggedLines(zoo.DataSource):
    def __init__(self, path, options):
        super().__init__(path, options)
        self.rows = []
        for number, line in zoo.tables.read_lines(path):
            if not (parts := re.match(r"\[\s*([^\]]+?)\s*\](.*)", line)):
                raise zoo.ZooError(f"{path}, line {number}: there is no label. Write it as `[label] text`.")
            if words := words_of(parts[2]):
                self.rows.append((words, parts[1]))
            else:
                self.ignore("lines without words, ignored", number)

    @classmethod
    def recognises(cls, path):
        return path.suffix == ".tagged"

    def facts(self):
        vocabulary = {word for words, _ in self.rows for word in words}
        return {"classes": sorted({label for _, label in self.rows}), "words": sorted(vocabulary)}

    def splits(self, facts):
        samples = [(words, facts["classes"].index(label)) for words, label in self.rows]
        texts = [" ".join(words) for words, _ in samples]
        labels = [label for _, label in samples]
        # A text that occurs twice stays on one side of the automatic split.
        return {"train": zoo.Split(samples, labels=labels, groups=lambda: texts)}

    @classmethod
    def sample(cls, folder):
        chance, lines = random.Random(0), []
        for topic, words in list(TOPICS.items()) * 40:
            filler = chance.choices(["the", "and", "again", "more", "today"], k=chance.randrange(4))
            lines.append(f"[{topic}] {' '.join(chance.choices(words.split(), k=2) + filler)}")
        (folder / "topics.tagged").write_text("\n".join(lines))
        return folder / "topics.tagged"

    @classmethod
    def sample_inputs(cls, path):
        return [zoo.Text("rain and wind"), zoo.Text("more soup")]

    @classmethod
    def read_input(cls, item, job):
        return words_of(item if isinstance(item, zoo.Text) else zoo.limits.read_text(item)), 0

    @classmethod
    def write_output(cls, output, item, job):
        score, best = output.softmax(0).max(0)
        return {"label": job.facts["classes"][best], "score": score.item()}
