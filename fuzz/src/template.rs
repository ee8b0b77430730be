//! Templates. An input is a template and then a recipient's values, with a NUL before each.

use onehop_model::{Destination, Schemes, Template};
use url::Position::BeforePath;
use url::Url;

/// No value changes where a template leads, or the shape of its URL, or makes it unfit for a `Location`.
pub(crate) fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (typed, values) = text.split_once('\0').unwrap_or((&text, ""));
    let values = Vec::from_iter(values.split('\0'));
    // Plain SQL can store any text, and a snapshot any bytes.
    let stored = input.split(|byte| *byte == 0).next().unwrap_or_default();
    for template in [Template::from_bytes(stored), compile(typed)].into_iter().flatten() {
        check_header(&template.filled(values.iter().copied()));
    }

    let mut schemes = Schemes::default();
    ["tel", "app"].iter().for_each(|scheme| schemes.allow(scheme).unwrap());
    let Ok(normal) = Template::normalise(typed, &schemes) else { return };
    let tagged = Template::with_parameters(&normal, &[("utm_term", values[0])]);
    for text in [&normal].into_iter().chain(&tagged) {
        let Ok(template) = compile(text) else { continue };
        assert_eq!(Template::from_bytes(template.as_bytes()).as_ref(), Ok(&template));
        let filled = template.filled(values.iter().copied());
        check_header(&filled);
        // An empty value leaves the template's own dots and slashes side by side, which is its author's doing.
        let given = values.iter().map(|value| if value.is_empty() { "x" } else { value }).chain(["x"; 3]);
        let [plain, filled, given] =
            [template.filled(["x"; 3]), filled, template.filled(given)].map(|url| Url::parse(&url).unwrap());
        assert_eq!(filled[..BeforePath], plain[..BeforePath], "{text} gives {filled}");
        assert_eq!(shape(&given), shape(&plain), "{text} gives {given}");
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    [
        "https://example.com/sale?u={ref}&c={a}\x000901\0A&B #1",
        "Example.com:8443/é/{{ A }}/x{b}#{ref}\0a/b?\0..\0%2e",
        "app://host/{a}{b}/\0{ref}\0.\0菜单",
        "tel:{ref}\0+84",
    ]
    .map(Vec::from)
    .into()
}

fn compile(text: &str) -> Result<Template, onehop_model::TemplateError> {
    Template::compile(text, &["a".into(), "b".into()])
}

fn check_header(url: &str) {
    assert!(url.len() <= Destination::MAX_BYTES && url.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
}

/// How many segments and parameters there are, and whether there is a fragment.
fn shape(url: &Url) -> (Option<usize>, Option<usize>, bool) {
    let (segments, parameters) = (url.path_segments(), url.query().map(|query| query.split('&')));
    (segments.map(Iterator::count), parameters.map(Iterator::count), url.fragment().is_some())
}
