"""The page setup, styles and properties of an empty Word report."""

import re
from typing import Any

import docx
from docx.document import Document
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls, qn
from docx.shared import Mm, Pt, RGBColor
from docx.text.paragraph import Paragraph

from heldout.reporting.word_package import IDENTIFIER_PREFIX

# An A4 page. Lengths are in points.
TEXT_WIDTH, TEXT_HEIGHT = Mm(170).pt, Mm(257).pt
TABLE_FONT_SIZE = 8
CELL_PADDING = 3
_MARGIN = Mm(20)
_MAX_PROPERTY_LENGTH = 255
_FONT = "Arial"
# The font size of each paragraph style, and the space before and after it.
_PARAGRAPH_STYLES = {
    "Normal": (10, 0, 6),
    "Title": (18, 0, 10),
    "Heading 1": (14, 18, 6),
    "Heading 2": (11.5, 14, 4),
    "Heading 3": (10, 10, 4),
    "Caption": (9, 8, 10),
    "List Bullet": (10, 0, 4),
    "Footer": (8, 0, 0),
    "Figure": (10, 8, 0),
    "Table Text": (TABLE_FONT_SIZE, 1.5, 1.5),
    "Table Number": (TABLE_FONT_SIZE, 1.5, 1.5),
    "Table Note": (8, 0, 3),
    "Table End": (2, 0, 4),
    "Preformatted": (8.5, 0, 6),
}
_TABLE_STYLE = f"""
<w:style w:type="table" w:customStyle="1" w:styleId="ReportTable">
  <w:name w:val="Report Table"/><w:basedOn w:val="TableNormal"/>
  <w:tblPr>
    <w:tblBorders>
      <w:top w:val="single" w:sz="8" w:color="000000"/>
      <w:bottom w:val="single" w:sz="8" w:color="000000"/>
      <w:insideH w:val="single" w:sz="2" w:color="D9D9D9"/>
    </w:tblBorders>
    <w:tblCellMar>
      <w:left w:w="{20 * CELL_PADDING}" w:type="dxa"/>
      <w:right w:w="{20 * CELL_PADDING}" w:type="dxa"/>
    </w:tblCellMar>
  </w:tblPr>
  <w:tblStylePr w:type="firstRow">
    <w:rPr><w:b/></w:rPr>
    <w:tcPr>
      <w:tcBorders><w:bottom w:val="single" w:sz="4" w:color="000000"/></w:tcBorders>
      <w:vAlign w:val="bottom"/>
    </w:tcPr>
  </w:tblStylePr>
</w:style>"""
_COMPATIBILITY_SETTING = (
    '<w:compatSetting w:name="compatibilityMode" w:val="15" '
    'w:uri="http://schemas.microsoft.com/office/word"/>'
)
_INVALID_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def create_document(title: str) -> Document:
    """Return a document without contents, whose properties name no person, program or time."""
    document = docx.Document()
    _define_styles(document)
    _set_properties(document, title)
    section = document.sections[0]
    section.page_width, section.page_height = Mm(210), Mm(297)
    section.left_margin = section.right_margin = _MARGIN
    section.top_margin = section.bottom_margin = _MARGIN
    section.footer_distance = Mm(10)
    add_field(section.footer.paragraphs[0], "PAGE", 1)
    settings = document.settings.element.find(qn("w:compat"))
    settings[:] = [parse_element(_COMPATIBILITY_SETTING)]
    return document


def add_field(paragraph: Paragraph, instruction: str, value: int) -> None:
    """Append a number that Word updates, and that is `value` until it does."""
    run = f"<w:r><w:t>{value}</w:t></w:r>"
    paragraph._p.append(parse_element(f'<w:fldSimple w:instr="{instruction}">{run}</w:fldSimple>'))


def parse_element(markup: str) -> Any:
    """Parse one WordprocessingML element, whose namespace prefix is `w`."""
    return parse_xml(f"<w:body {nsdecls('w')}>{markup}</w:body>")[0]


def replace_control_characters(text: str) -> str:
    """Replace with a space each character that XML forbids or Word would interpret."""
    return _INVALID_CHARACTERS.sub(" ", text)


def _define_styles(document: Document) -> None:
    styles: Any = document.styles
    for name, (size, space_before, space_after) in _PARAGRAPH_STYLES.items():
        if name not in styles:
            styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH).base_style = styles["Normal"]
        style = styles[name]
        # The template's theme fonts would take precedence over `font.name`.
        for element in style.element.xpath(".//w:rFonts | .//w:pBdr | .//w:contextualSpacing"):
            element.getparent().remove(element)
        style.font.name, style.font.size = _FONT, Pt(size)
        style.font.color.rgb = RGBColor(0, 0, 0)
        spacing = style.paragraph_format
        spacing.space_before, spacing.space_after = Pt(space_before), Pt(space_after)
        spacing.line_spacing, spacing.widow_control = 1.0, True
    styles["Title"].font.bold, styles["Caption"].font.bold = True, False
    styles["Caption"].paragraph_format.keep_together = True
    styles["Figure"].paragraph_format.keep_with_next = True
    styles["Table Number"].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.RIGHT
    for name in ("Figure", "Footer"):
        styles[name].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.CENTER
    styles.add_style("Code", WD_STYLE_TYPE.CHARACTER)
    styles["Code"].font.name = styles["Preformatted"].font.name = "Courier New"
    styles.element.append(parse_element(_TABLE_STYLE))


def _set_properties(document: Document, title: str) -> None:
    package: Any = document.part.package
    for key, relationship in list(package.rels.items()):
        if relationship.reltype in (
            RELATIONSHIP_TYPE.THUMBNAIL,
            RELATIONSHIP_TYPE.EXTENDED_PROPERTIES,
        ):
            del package.rels[key]
    properties = document.core_properties
    del properties._element[:]
    properties.title = replace_control_characters(title)[:_MAX_PROPERTY_LENGTH]
    properties.identifier = IDENTIFIER_PREFIX
