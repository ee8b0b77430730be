//! The stored certificates, and what ACME is doing.

use jiff::Timestamp;

use crate::Problem;
use crate::certificates::{self, Certificate, CertificateOrder};
use crate::dashboard::Answer;
use crate::dashboard::form::{Field, Kind};
use crate::dashboard::table::{Cell, Table};
use crate::dashboard::viewer::{Viewer, address};
use crate::extract::Named;

pub(super) struct Coverage {
    certificates: Vec<Certificate>,
    orders: Vec<CertificateOrder>,
}

impl Coverage {
    pub(super) async fn load(viewer: &Viewer) -> Result<Self, Problem> {
        let certificates =
            |query| async { certificates::list_certificates(viewer.state(), viewer.scoped()?, query).await };
        let orders = |query| async {
            certificates::list_certificate_orders(viewer.state(), viewer.scoped()?, query).await
        };
        Ok(Self {
            certificates: viewer.all_pages(certificates).await?,
            orders: viewer.all_pages(orders).await?,
        })
    }

    pub(super) fn of(&self, viewer: &Viewer, host: &str) -> String {
        let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
        let covers = |certificate: &&Certificate| {
            certificate.names.iter().any(|name| name == host || Some(name) == wildcard.as_ref())
        };
        let until = self.certificates.iter().filter(covers).map(|certificate| certificate.expires_at.0).max();
        let order = self.orders.iter().find(|order| order.host == host);
        let state = match until {
            Some(time) if time > Timestamp::now() => format!("Valid until {}", viewer.time(time)),
            Some(time) => format!("Expired on {}", viewer.time(time)),
            None if order.is_some() => "On order".to_owned(),
            None => "None stored".to_owned(),
        };
        order
            .and_then(|order| order.failure.as_ref())
            .map_or(state.clone(), |why| format!("{state}. The last order failed: {why}"))
    }
}

pub(super) async fn list(viewer: Viewer) -> Answer {
    let fields = [
        Field::new("chain", "Certificate", Kind::Lines).required().hint("With its intermediates, in PEM."),
        Field::new("key", "Private key", Kind::Lines)
            .hint("In PEM. Leave it empty if the text above holds it."),
    ];
    let mut form = viewer.form("Upload certificate", fields);
    if let Some(upload) = form.wish()
        && form
            .accept(certificates::upload_certificate(viewer.state(), viewer.scoped()?, upload).await)
            .is_some()
    {
        return viewer.done("The certificate is stored.", "/certificates");
    }
    let Coverage { certificates, orders } = Coverage::load(&viewer).await?;
    let stored = certificates.into_iter().map(|certificate| {
        [
            Cell::text(certificate.names.join(", ")),
            Cell::text(certificate.source),
            Cell::text(viewer.time(certificate.expires_at.0)).class("time"),
            Cell::action("Delete", format!("/certificate/{}/delete", certificate.id)),
        ]
    });
    let stored = Table::new(["Names", "Source", "Expires", "Action"], stored).empty(
        "None yet. Start onehop with --acme-directory to get them automatically, or upload one below.",
    );
    let orders = Table::new(
        ["Host", "Next step", "Last failure", "Action"],
        orders.into_iter().map(|order| {
            let now =
                Cell::action("Order now", address("/certificates/order", [("host", Some(&order.host))]));
            [
                Cell::text(order.host),
                Cell::text(viewer.time(order.due_at.0)).class("time"),
                Cell::maybe(order.failure),
                now,
            ]
        }),
    );
    viewer
        .page("Certificates")
        .back("Domains", "/domains")
        .intro("All nodes share these. Those that a node reads from its own files are not listed.")
        .part("", &stored)
        .part_if(!orders.is_empty(), "ACME", &orders)
        .form("Upload a certificate", &form)
        .answer()
}

pub(super) async fn order(viewer: Viewer) -> Answer {
    let host =
        Field::new("host", "Host", Kind::Text).required().holding(viewer.asked("host").unwrap_or_default());
    let (caller, mut form) = (viewer.scoped()?, viewer.form("Order now", [host]));
    if let Some(wish) = form.wish()
        && form.accept(certificates::order_certificate(viewer.state(), caller, wish).await).is_some()
    {
        return viewer.done("The certificate is on order.", "/certificates");
    }
    viewer.ask("Order a certificate", "Do this once the host's DNS is mended.", form, "/certificates")
}

pub(super) async fn delete(viewer: Viewer, Named(id): Named<i32>) -> Answer {
    let (caller, form) = (viewer.scoped()?, viewer.confirmation("Delete the certificate"));
    if form.is_sent() {
        let _ = certificates::delete_certificate(viewer.state(), caller, Named(id)).await?;
        return viewer.done("The certificate is deleted.", "/certificates");
    }
    let found =
        Coverage::load(&viewer).await?.certificates.into_iter().find(|certificate| certificate.id == id);
    let names = found.ok_or_else(|| Problem::missing(format!("certificate {id}")))?.names.join(", ");
    let intro =
        "HTTPS fails for these names until another certificate covers them. Where ACME is on, it orders one.";
    viewer.ask(format!("Delete the certificate of {names}?"), intro, form, "/certificates")
}
